# Which backends of a UDP or direct listener should get traffic, going by HAProxy's checks.
package Backends;
use strict;
use warnings;
use Host;

# This file has lines for `health.pl`. It also keeps each backend's class from one pass to the next.
our $HEALTH = "$RUN/routed-health";

# The class of each "PROXY,SERVER": up, down, or refused if the machine answers and the checked port
# is closed. A server that has not been checked is left out.
sub classes {
    my @ids = @_;
    my %class;
    for (split /\n/, slurp($HEALTH)) {
        my ($proxy, $server, undef, $class) = split /,/;
        $class{"$proxy,$server"} = $class;
    }
    for my $id (@ids) {
        for (stat_rows(ask($id, 'show stat -1 4 -1', 1), qw(status check_status last_chk))) {
            my ($backend, $server, $status, $check, $detail) = @$_;
            my $key = "$id-$backend,$server";
            if ($status !~ /^(DOWN|MAINT)/) {
                $class{$key} = 'up' if $check =~ /L\d/;
            } elsif ($detail =~ /refused/i) {
                $class{$key} = 'refused';
            } elsif (($class{$key} // '') ne 'refused' || $check !~ /OK/ && ($check !~ /L4CON/ || $detail)) {
                # HAProxy forgets the detail during a check and a reload.
                $class{$key} = 'down';
            }
        }
    }
    return \%class;
}

# Gives each backend of these listeners its `key` and its `class`, which is empty until it is checked.
sub classify {
    my %ids = map { $_->{proxy} =~ /^(\w+)/ => 1 } @_;
    my $classes = classes(keys %ids);
    for my $listener (@_) {
        for (@{$listener->{backends}}) {
            $_->{key} = "$listener->{proxy},$_->{address}:$_->{port}";
            $_->{class} = $classes->{$_->{key}} // '';
        }
    }
}

# The backends that pass their check. If none does, the checked port may simply be closed, so those
# that refuse it. If there are none of those either, all of them.
sub alive {
    my @backends = @_;
    my @unchecked = grep { !$_->{class} } @backends;
    for my $class ('up', 'refused') {
        next unless grep { $_->{class} eq $class } @backends;
        return grep { !$_->{class} || $_->{class} eq $class } @backends;
    }
    return @unchecked ? @unchecked : @backends;
}

# Cordoned nodes get new flows only if they are more than half of the live ones.
sub for_new_flows {
    my @uncordoned = grep { !$_->{is_cordoned} } @_;
    return 2 * @uncordoned >= @_ ? @uncordoned : @_;
}

# Call this once each listener has its `alive` backends.
sub save_health {
    my $lines = '';
    for my $listener (@_) {
        my %is_up = map { $_->{key} => $_->{class} ne 'down' } @{$listener->{alive}};
        $lines .= "$_->{key}," . ($is_up{$_->{key}} ? 'UP' : 'DOWN') . ",$_->{class}\n" for grep { $_->{class} } @{$listener->{backends}};
    }
    save($HEALTH, $lines);
}

1;
