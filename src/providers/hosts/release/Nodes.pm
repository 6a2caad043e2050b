# Whether the host reaches any node. A node that refuses a connection has been reached.
package Nodes;
use strict;
use warnings;
use Errno;
use Fcntl qw(F_SETFL O_NONBLOCK);
use List::Util qw(first);
use Socket qw(:DEFAULT inet_pton pack_sockaddr_in6);

# kube-proxy's health port, and the last node port, for a firewall that lets only node ports through.
my @PORTS = (10256, 32767);
# An attempt stays open for this many rounds, so that a slow answer counts too.
my $ROUNDS_TO_ANSWER = 3;

# The attempts of each round since the last answer, the latest first.
my @rounds;
my $missed_rounds = 0;

# Calling connect again reports the result of the first call.
sub is_answered {
    my ($attempt) = @_;
    return $attempt->{is_answered} ||= $attempt->{socket}
        && (connect($attempt->{socket}, $attempt->{peer}) || $!{EISCONN} || $!{ECONNREFUSED} || $!{ECONNRESET});
}

sub attempt {
    my ($node, $port) = @_;
    my ($family, $pack) = $node =~ /:/ ? (AF_INET6, \&pack_sockaddr_in6) : (AF_INET, \&pack_sockaddr_in);
    my $attempt = {node => $node, port => $port, peer => $pack->($port, inet_pton($family, $node))};
    socket(my $socket, $family, SOCK_STREAM, 0) or return $attempt;
    fcntl $socket, F_SETFL, O_NONBLOCK;
    # Close with a reset, which leaves no socket in TIME_WAIT on either side.
    setsockopt $socket, SOL_SOCKET, SO_LINGER, pack('i i', 1, 0);
    $attempt->{socket} = $socket;
    is_answered($attempt);
    return $attempt;
}

# Ends a round of probes and begins the next. That tries the node that has just answered, or else
# all nodes.
sub probe {
    my @nodes = @_;
    my $answered = first { is_answered($_) } map {@$_} @rounds;
    @rounds = () if $answered || !@nodes;
    $missed_rounds = @rounds ? $missed_rounds + 1 : 0;
    return if !@nodes;
    my @attempts;
    if ($answered && grep { $_ eq $answered->{node} } @nodes) {
        @attempts = attempt(@$answered{qw(node port)});
    } else {
        for my $port (@PORTS) {
            push @attempts, map { attempt($_, $port) } @nodes;
        }
    }
    unshift @rounds, \@attempts;
    pop @rounds if @rounds > $ROUNDS_TO_ANSWER;
}

sub missed_rounds { $missed_rounds }

1;
