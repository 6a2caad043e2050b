# Gives a running HAProxy the servers of its file, with no reload.
package Servers;
use strict;
use warnings;
use Host;

# The most commands that fit in one request to the stats socket.
my $COMMANDS_PER_LINE = 40;
# HAProxy before 2.9 can crash if a server is deleted while a connection waits to retry it. This
# is longer than all retries together.
my $SECONDS_BEFORE_DELETION = 30;

# The servers in an HAProxy file, by "BACKEND/SERVER".
sub in_file {
    my ($backend, $options, %servers);
    for (split /\n/, $_[0]) {
        if (/^    server (\S+) (\S+ id \d+ weight (\d+))( # without a pod)?/) {
            $servers{"$backend/$1"} = {settings => "$2 $options", weight => $3, lacks_pod => $4};
        } elsif (/^backend (\S+)/) {
            $backend = $1;
        } elsif (/^    default-server (.*)/) {
            $options = $1;
        }
    }
    return \%servers;
}

sub in_process {
    my %servers;
    for (split /\n/, ask($_[0], 'show servers state') // '') {
        my ($backend, $name, $state, $admin, $weight, $age) = (split)[1, 3, 5, 6, 7, 9];
        next if /^#/ || !defined $age;
        my $is_disabled = $admin & 1;
        $servers{"$backend/$name"} = {
            is_disabled  => $is_disabled,
            is_deletable => $is_disabled && $age >= $SECONDS_BEFORE_DELETION,
            is_down      => !$is_disabled && !$state,
            weight       => $weight,
        };
    }
    return \%servers;
}

# A server's name without the check port that its backend's name includes.
sub without_check_port { $_[0] =~ s/-http-\d+//r }

# The commands that update the servers. New servers start before old ones stop, so that some server
# always takes connections.
sub commands {
    my ($wanted, $before, $running) = @_;
    my (@first, @last);
    for my $name (sort keys %$wanted) {
        my ($server, $now) = ($wanted->{$name}, $running->{$name});
        my $lacked_pod = $before->{$name} && $before->{$name}{lacks_pod};
        push @first, "add server $name $server->{settings}", "enable health $name" if !$now;
        push @{$server->{weight} ? \@first : \@last}, "set server $name weight $server->{weight}"
            if $now && $now->{weight} != $server->{weight};
        # Health is forced only when a server is added, or gains or loses its pod. Checks decide after that.
        if (!$now || $now->{is_disabled}) {
            my $same_node = $running->{$name =~ s{-all/}{/}r};
            push @first, "enable server $name";
            push @first, "set server $name health down" if $server->{lacks_pod} || $same_node && $same_node->{is_down};
        } elsif ($server->{lacks_pod}) {
            push @last, "set server $name health down" if !$lacked_pod;
        } elsif ($lacked_pod) {
            push @first, "set server $name health up";
        }
    }
    # A backend that is being renamed keeps its servers, since the new backend exists only after the
    # reload.
    my %is_kept = map { without_check_port($_) => 1 } keys %$wanted;
    for my $name (grep { !$is_kept{without_check_port($_)} } sort keys %$running) {
        # A later change deletes a disabled server, unless HAProxy refuses because it has connections.
        push @last, $running->{$name}{is_deletable} ? "del server $name" : "disable server $name";
    }
    return @first, @last;
}

# Updates the running servers. $before is the file that was last in effect. Returns false if a
# reload is needed, as when HAProxy before 2.6 must gain a server.
sub update {
    my ($id, $file, $before) = @_;
    my ($wanted, $running) = (in_file($file), in_process($id));
    if (my @commands = commands($wanted, in_file($before), $running)) {
        ask($id, join ';', splice @commands, 0, $COMMANDS_PER_LINE) // last while @commands;
        $running = in_process($id);
    }
    my @enabled = grep { !$running->{$_}{is_disabled} } keys %$running;
    return @enabled == keys %$wanted && !grep { !$wanted->{$_} || $wanted->{$_}{weight} != $running->{$_}{weight} } @enabled;
}

1;
